"""How a set names its few-shot episodes."""

EPISODE_TAG = "episode"
TEST_SHAPES = 20  # for each class of an episode


def size_name(ways: int, shots: int) -> str:
    return f"{ways}way_{shots}shot"


def episode_name(ways: int, shots: int, fold: int) -> str:
    return f"{size_name(ways, shots)}/{fold}"
