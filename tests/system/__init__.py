"""Tests of whole programs under urnic."""
