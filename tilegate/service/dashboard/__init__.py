"""The dashboard: its routes and its sign-in. `tilegate.report.html` has the templates."""
