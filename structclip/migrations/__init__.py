"""What is needed only to open the formats of earlier releases."""
