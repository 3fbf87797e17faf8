"""Labelling: LeRobot datasets in, label files and a report out. `job` ties the parts together."""
