"""Backbones, the families built on them, and the reference path that checks both."""
