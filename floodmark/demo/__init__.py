"""Simulated sites, and the tour that sends them through the real pipeline."""
