"""What a point of a figure or of a piece can be."""

CLASSES = ["arm", "body", "head", "leg"]
# After the classes: a plinth, support or held thing; and a break face or inner wall.
POINT_LABELS = [*CLASSES, "other", "break"]
ARM, BODY, HEAD, LEG, OTHER, BREAK = range(len(POINT_LABELS))
