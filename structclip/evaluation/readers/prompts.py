"""The wording of generated prompts."""

DEFAULT_TEMPLATE = "a photo of a {}."


def add_article(phrase: str) -> str:
    """Return `phrase` with "a" or "an", chosen by its first letter."""
    return f"{'an' if phrase.lower().startswith(tuple('aeiou')) else 'a'} {phrase}"
