"""What `pcm eval --robustness` prints and writes."""

from pathlib import Path

from matplotlib.ticker import PercentFormatter

from pcmamba.evaluation.robustness import Corruption, Robustness
from pcmamba.report import console
from pcmamba.report.evaluation import heading, results_folder
from pcmamba.report.folders import new_folder, write_json
from pcmamba.report.lettering import plain_lettering, shortened
from pcmamba.report.plots import panels, save_figure

MEANINGS: dict[Corruption, str] = {
    "points": "points kept",
    "noise": "noise, in radii",
    "rotation": "rotation, in degrees",
}


def write_robustness(results: list[Robustness]) -> list[Path]:
    first, *others = results
    folder = new_folder("robustness") if others else results_folder(first.run, first)
    document = [result.model_dump(mode="json") for result in results]
    return [write_json(folder / "robustness.json", document), _draw(results, folder)]


def show_robustness(results: list[Robustness], as_json: bool) -> None:
    if as_json:
        console.print_json([result.model_dump(mode="json") for result in results])
    else:
        _print_tables(results)


def _curve(result: Robustness, corruption: Corruption) -> dict[float, float]:
    return {row.level: row.overall_accuracy for row in result.rows if row.corruption == corruption}


def _print_tables(results: list[Robustness]) -> None:
    for result in results:
        console.out.print(heading(result.run, result), soft_wrap=True)
    console.out.print("Overall accuracy:")
    for corruption, meaning in MEANINGS.items():
        curves = [_curve(result, corruption) for result in results]
        console.print_table(
            [meaning, *(result.run for result in results)],
            [
                (f"{level:g}", *(console.percent(curve.get(level)) for curve in curves))
                for level in sorted(set().union(*curves), reverse=corruption == "points")
            ],
        )


@plain_lettering()
def _draw(results: list[Robustness], folder: Path) -> Path:
    figure, (axes,) = panels(1, len(MEANINGS), height=3.8)
    for axis, (corruption, meaning) in zip(axes, MEANINGS.items()):
        curves = [_curve(result, corruption) for result in results]
        lines = [axis.plot(curve.keys(), curve.values(), marker="o")[0] for curve in curves]
        axis.set(
            xlabel=meaning,
            ylabel="overall accuracy",
            ylim=(0, 1.02),
            xticks=sorted(set().union(*curves)),
        )
        axis.yaxis.set_major_formatter(PercentFormatter(1))
        axis.grid(alpha=0.3)
    names = [shortened(result.run, 40) for result in results]
    figure.legend(lines, names, loc="outside upper center", ncols=4, frameon=False)
    return save_figure(figure, folder / "robustness.png")
