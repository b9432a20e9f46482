# The default values are the default recipe: see structclip/config/settings.py.
