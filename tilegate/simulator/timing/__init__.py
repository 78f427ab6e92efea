"""Estimates a run's cycles and traffic."""
