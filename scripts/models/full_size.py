"""Well-known image classifiers at their real size, each trained on 8 replicas."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_keras import applications, optimizers

from .importing import Spec, import_replicated, packed_variables
from .registry import MODELS, Options
from .training import classifier_step

EDIT = "learning rate: 1e-3 -> 1e-2"


def training_step(opts: Options, network: Callable[..., Any], optimizer: Callable[..., Any]) -> str:
    with packed_variables():
        model = network(weights=None, classifier_activation=None)
        step = classifier_step(model, optimizer(1e-2 if opts.edit else 1e-3, jit_compile=False))
    side = model.input_shape[1] or 299
    return import_replicated(step, [Spec([32, side, side, 3]), Spec([32], tf.int32)], opts, replicas=8)


@MODELS.add(edit=EDIT)
def densenet121_train(opts: Options) -> str:
    """DenseNet-121, SGD."""
    return training_step(opts, applications.DenseNet121, optimizers.SGD)


@MODELS.add(edit=EDIT)
def inception_v3_train(opts: Options) -> str:
    """Inception v3, RMSprop."""
    return training_step(opts, applications.InceptionV3, optimizers.RMSprop)


@MODELS.add(edit=EDIT)
def efficientnet_v2_train(opts: Options) -> str:
    """EfficientNetV2-B0, Adam."""
    return training_step(opts, applications.EfficientNetV2B0, optimizers.Adam)


@MODELS.add(edit=EDIT)
def xception_train(opts: Options) -> str:
    """Xception, Adagrad."""
    return training_step(opts, applications.Xception, optimizers.Adagrad)


@MODELS.add(edit=EDIT)
def convnext_train(opts: Options) -> str:
    """ConvNeXt-Tiny, AdamW."""
    return training_step(opts, applications.ConvNeXtTiny, optimizers.AdamW)
