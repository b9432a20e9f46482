"""Model-written tables of contradicting and compatible words."""
