"""How people write the names of classes and splits."""

import unicodedata
from collections.abc import Iterable

from pcmamba.datasets.prepared import Split

_BODY_PARTS = {
    "arm": "arm arms 臂 臂部 手臂 胳膊 上肢",
    "body": "body bodies torso torsos trunk trunks 身 身体 身體 身躯 躯干 軀幹 躯体",
    "head": "head heads 头 头部 俑头 頭 頭部",
    "leg": "leg legs 腿 腿部 下肢",
}
_SPLIT_NAMES: dict[Split, str] = {
    "train": "train training 训练 训练集",
    "val": "val valid validation 验证 验证集",
    "test": "test testing 测试 测试集",
}
BODY_PARTS = {name: part for part, names in _BODY_PARTS.items() for name in names.split()}
SPLIT_NAMES = {name: split for split, names in _SPLIT_NAMES.items() for name in names.split()}


def folded(text: str) -> str:
    """The same for names that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def class_named(name: str, classes: Iterable[str]) -> str:
    """The one of `classes` that `name` spells or is a plain synonym of; else `name` itself."""
    known = {folded(each): each for each in classes}
    return known.get(folded(name)) or known.get(BODY_PARTS.get(folded(name), "")) or name


def split_named(name: str) -> Split | None:
    return SPLIT_NAMES.get(folded(name))
