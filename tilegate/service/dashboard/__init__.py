"""The dashboard: its routes, its templates and its login. A job's own templates are in `tilegate.report.html`."""
