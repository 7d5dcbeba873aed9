"""Turns runs into tables, plots and a page."""
