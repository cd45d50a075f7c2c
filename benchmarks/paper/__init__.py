"""Redraws the figures of Liu and Ihler (2014) with shardfuse."""
