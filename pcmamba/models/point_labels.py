"""What a point of a figure or of a piece can be."""

CLASSES = ["arm", "body", "head", "leg"]
# After the classes: a plinth, support or held thing; and a break face or inner wall.
POINT_LABELS = [*CLASSES, "other", "break"]
ARM, BODY, HEAD, LEG, OTHER, BREAK = range(len(POINT_LABELS))
# In labelled copies and pictures: a name for each colour, and its red, green and blue.
COLOURS = {
    "blue": (62, 120, 190),
    "orange": (240, 150, 50),
    "green": (70, 165, 110),
    "red": (205, 70, 70),
    "violet": (150, 110, 195),
    "grey": (175, 175, 172),
}
