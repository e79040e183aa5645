# The names that __init__.py resolves on first use, for editors and type checkers.

from pcmamba.ablation.results import Ablation as Ablation
from pcmamba.ablation.results import Comparison as Comparison
from pcmamba.api.ablation import ablate as ablate
from pcmamba.api.classify import classify as classify
from pcmamba.api.embed import Embedding as Embedding
from pcmamba.api.embed import embed as embed
from pcmamba.api.evaluation import evaluate as evaluate
from pcmamba.api.evaluation import robustness as robustness
from pcmamba.api.profiling import profile as profile
from pcmamba.api.review import review_scans as review_scans
from pcmamba.api.similar import duplicates as duplicates
from pcmamba.api.similar import similar as similar
from pcmamba.api.training import finetune as finetune
from pcmamba.api.training import pretrain as pretrain
from pcmamba.api.weights import create_model as create_model
from pcmamba.api.weights import save as save
from pcmamba.datasets.prepare import prepare as prepare
from pcmamba.datasets.summary import Preparation as Preparation
from pcmamba.datasets.torch_dataset import Dataset as Dataset
from pcmamba.errors import PcmError as PcmError
from pcmamba.evaluation.classes import Evaluation as Evaluation
from pcmamba.evaluation.parts import PartEvaluation as PartEvaluation
from pcmamba.evaluation.probes import ProbeEvaluation as ProbeEvaluation
from pcmamba.inference.classifier import Classifier as Classifier
from pcmamba.inference.classifier import load as load
from pcmamba.inference.result import Result as Result
from pcmamba.overview import Overview as Overview
from pcmamba.overview import list_runs as list_runs
from pcmamba.registry import register as register
from pcmamba.scans.read import read_scan as read_scan
from pcmamba.scans.scan import Scan as Scan
from pcmamba.training.trainer import Trained as Trained

__version__: str
