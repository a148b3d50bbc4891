"""Engines emit, load and launch plans, and own their memory."""
