from .commands.bench import bench as bench
from .commands.calibrate import calibrate as calibrate
from .commands.evaluate import evaluate as evaluate
from .commands.evaluate import evaluate_scores as evaluate_scores
from .commands.info import info as info
from .commands.model import Model as Model
from .commands.model import load as load
from .commands.model import read_segments as read_segments
from .commands.predict import predict as predict
from .commands.table import table as table
from .commands.train import train as train
from .commands.trainer import Trainer as Trainer
from .commands.watch import watch as watch
from .config import Config as Config
from .config_files import load_config as load_config
from .datasets.download import download as download
from .messages import UserError as UserError

__version__: str
_forked_after_jax: bool
