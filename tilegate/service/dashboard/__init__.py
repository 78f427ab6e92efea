"""The dashboard: its routes and its sign-in. `tilegate.pages` has the templates."""
