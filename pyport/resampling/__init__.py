"""Seeded parallel replicates of any fit."""
