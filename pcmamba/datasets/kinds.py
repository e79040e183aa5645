"""The kinds of source: where each comes from, what it holds and how to prepare it."""

from dataclasses import dataclass

SCANOBJECTNN_VARIANTS = ("obj-bg", "obj-only", "pb-t50-rs")
_COLLECTION = (
    "a folder of scans for each class (CLASS/FILE or CLASS/STATUE/FILE, with or without train, "
    "val and test folders above them), or a CSV or Excel catalogue with the columns file, "
    "label and statue"
)
_COLUMNS = ("file_column", "label_column", "statue_column")


@dataclass(frozen=True)
class Kind:
    converter: str  # the module of `sources` whose `convert` reads it
    expected: str
    source: str  # as an example command names it
    own_options: tuple[str, ...] = ()
    page: str = ""

    @property
    def options(self) -> tuple[str, ...]:
        """Any source may be an archive, whose names have an encoding."""
        shared = ("points", "validation") if self.converter != "fewshot" else ("points",)
        return (*self.own_options, *shared, *(["encoding"] if self.source else []))


KINDS = {
    "terracotta": Kind("collection", _COLLECTION, "./scans", (*_COLUMNS, "textures")),
    "folder": Kind("collection", _COLLECTION, "./scans", (*_COLUMNS, "textures", "up")),
    "figures": Kind(
        "broken_figures",
        "whole figures as PLY meshes with a per-vertex `label` (0 arm, 1 body, 2 head, 3 leg)",
        "./figures",
        ("figures", "pieces"),
    ),
    "synthetic": Kind("broken_figures", "", "", ("figures", "pieces")),
    "arrays": Kind(
        "arrays",
        "train.npz and test.npz, or a single .npz, with `points` (clouds, points, 3), `labels` "
        "and `class_names`",
        "./arrays",
        ("up",),
    ),
    "modelnet40": Kind(
        "modelnet",
        "ModelNet40/CLASS/{train,test}/*.off, modelnet40_normal_resampled/modelnet40_train.txt "
        "with its class folders, modelnet40_{train,test}_8192pts_fps.dat, "
        "or modelnet40_ply_hdf5_2048/ply_data_*.h5",
        "ModelNet40.zip",
        page="https://modelnet.cs.princeton.edu",
    ),
    "modelnet-fewshot": Kind(
        "fewshot",
        "ModelNetFewshot/{5,10}way_{10,20}shot/{0..9}.pkl",
        "./ModelNetFewshot",
        page="https://github.com/lulutang0608/Point-BERT/blob/master/DATASET.md",
    ),
    "scanobjectnn": Kind(
        "scanobjectnn",
        "h5_files/main_split/ and main_split_nobg/, with {training,test}_objectdataset*.h5",
        "h5_files.zip",
        ("variant",),
        "https://hkust-vgd.github.io/scanobjectnn/",
    ),
    "shapenet55": Kind(
        "shapenet55",
        "ShapeNet-55/{train,test}.txt beside shapenet_pc/*.npy",
        "./ShapeNet55-34",
        page="https://github.com/lulutang0608/Point-BERT/blob/master/DATASET.md",
    ),
    "shapenetpart": Kind(
        "shapenetpart",
        "shapenetcore_partanno_segmentation_benchmark_v0_normal/ with train_test_split/ and "
        "SYNSET/*.txt, or shapenet_part_seg_hdf5_data/*.h5",
        "shapenetcore_partanno_segmentation_benchmark_v0_normal.zip",
        page="https://github.com/charlesq34/pointnet2",
    ),
    "eth": Kind(
        "eth",
        "gazebo_summer/, gazebo_winter/, wood_summer/ and wood_autmn/, each with Hokuyo_N.ply "
        "or Hokuyo_N.csv",
        "./ETH",
        page="https://doi.org/10.3929/ethz-b-000721626",
    ),
}


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def how_to_prepare(name: str) -> str:
    """Advice for a kind or a well-known set that is missing: the page, the files, the command."""
    if name in SCANOBJECTNN_VARIANTS:
        kind = KINDS["scanobjectnn"]
        command = f"pcm prepare scanobjectnn {kind.source} --variant {name}"
    elif name in KINDS:
        kind = KINDS[name]
        command = f"pcm prepare {name} {kind.source}".strip()
    else:
        return f"Make it with: pcm prepare KIND SOURCE --name {name}"
    lines = {"Download": kind.page, "Expected": kind.expected, "Run": command}
    return "\n".join(f"{title}: {text}" for title, text in lines.items() if text)
