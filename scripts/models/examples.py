"""The small model of `examples/tpu_training.mlir`."""

import tensorflow as tf
import tf_keras
from tf_keras import layers

from .importing import Spec, import_replicated, packed_variables
from .registry import MODELS, Options
from .training import classifier_step


@MODELS.add(edit="hidden layer: relu -> tanh")
def tpu_training(opts: Options) -> str:
    """Two dense layers, momentum SGD, 2 TPU replicas."""
    with packed_variables():
        hidden = layers.Dense(128, "tanh" if opts.edit else "relu")
        model = tf_keras.Sequential([layers.Input([784]), hidden, layers.Dense(10)])
        step = classifier_step(model, tf_keras.optimizers.SGD(0.1, momentum=0.9, jit_compile=False))
    return import_replicated(step, [Spec([64, 784]), Spec([64], tf.int32)], opts, replicas=2)
