"""Tests that what was released keeps working."""
