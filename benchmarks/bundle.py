"""Make a run the bundled model: its weights, a gallery of made-up pieces, and the credits.

    python benchmarks/bundle.py RUN MUSEUM

The run's own gallery holds pieces of the museum scans, which are not ours to pass on.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from museum_figures import museum_rows
from timing import markdown_table

from pcmamba.datasets.prepared import open_set
from pcmamba.evaluation.predict import Predictor
from pcmamba.models.file import BUNDLED, MODEL_FILE, load_model
from pcmamba.models.gallery import GALLERY_FILE, Gallery, as_bytes, write_gallery
from pcmamba.runs import Run

EACH_CLASS = 100
PICTURE_POINTS = 1024
CREDITS = """# The scans behind the bundled model

It was trained (`train`) or calibrated (`val`) on pieces cut from reduced copies of these scans, and
holds none of them. Licences are as stated with the copies; the museums' own pages were not checked.
The part labels were drawn by a language model. Its made-up figures come from the CC0 kit of the
MakeHuman community.

"""


def made_up_gallery(run: Run) -> Gallery:
    stored, prepared = load_model(run.path), open_set(run.record.data_path)
    samples, labels = prepared.index.samples, prepared.labels
    rows = np.random.default_rng(0).permutation(prepared.rows("train"))
    rows = rows[[samples[row].source.startswith("figure-") for row in rows]]
    rows = np.sort([rows[labels[rows] == label][:EACH_CLASS] for label in range(4)], axis=None)
    predictor = Predictor(stored.network, stored.card)
    batches = np.split(prepared.points[rows], EACH_CLASS)
    return Gallery(
        names=[samples[row].id for row in rows],
        labels=[stored.card.classes[labels[row]] for row in rows],
        features=np.concatenate([predictor.classes(clouds).features for clouds in batches]),
        points=as_bytes(prepared.points[rows, :PICTURE_POINTS]),
    )


def credits_table(museum: Path) -> str:
    rows = []
    for row in museum_rows(museum):
        if row["split"] != "test" and row["may_train_a_shipped_model"] == "yes":
            title = f"[{row['title']}]({row['source']})" if row["source"] else row["title"]
            credit = "; ".join(dict.fromkeys(row["credit"].split("; ")))
            rows.append((title, credit, row["licence"], row["split"]))
    return markdown_table(("Scan", "Credit", "Licence", "Use"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run", type=Path)
    parser.add_argument("museum", type=Path)
    options = parser.parse_args()
    write_gallery(BUNDLED / GALLERY_FILE, made_up_gallery(Run(options.run)))
    shutil.copyfile(options.run / MODEL_FILE, BUNDLED / MODEL_FILE)
    (BUNDLED / "CREDITS.md").write_text(CREDITS + credits_table(options.museum), encoding="utf-8")


if __name__ == "__main__":
    main()
