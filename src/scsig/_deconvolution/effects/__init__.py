"""Tests of what differs between groups of deconvolved samples, on plain arrays. docs/groups.md has the model."""
