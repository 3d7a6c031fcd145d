"""Examines the particle images of a classification: in what ways do the particles really differ?

The search uses no class labels, because a class also gathers the particles whose noise resembles its map.
"""
