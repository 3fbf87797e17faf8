"""Headway tells a robot how far along its task is."""
