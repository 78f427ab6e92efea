"""The `tilegate` command."""
