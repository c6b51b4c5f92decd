"""Checking and encoding what callers pass, and turning statuses into warnings and errors."""
