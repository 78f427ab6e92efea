"""Geometry for the figures. Templates turn it into SVG, so that all text is escaped in one place."""
