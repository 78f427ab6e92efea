"""Carries out one request: pushes each pass to a session, and makes a frozen result of what that found."""
