from . import layout as layout
from . import window as window
from .core.activation import Activation as Activation
from .core.errors import ModelError as ModelError
from .core.errors import UnsupportedError as UnsupportedError
from .core.errors import ValidationError as ValidationError
from .core.memory_padding import PaddingSize as PaddingSize
from .core.quantization import Quantization as Quantization
from .core.tensor import Tensor as Tensor
from .core.tensor_info import TensorInfo as TensorInfo
from .model.files import load as load
from .model.model import Model as Model
from .interop.accelerated import accelerate as accelerate
from .interop.drop_in import conv_general_dilated as conv_general_dilated
from .ops.columns import col2im as col2im
from .ops.columns import im2col as im2col
from .ops.functions import conv2d as conv2d
from .ops.functions import conv2d_transpose as conv2d_transpose
from .ops.functions import depthwise_conv2d as depthwise_conv2d
from .ops.functions import fully_connected as fully_connected
from .ops.functions import pool2d as pool2d
from .ops.plan import Plan as Plan
from .ops.stages import configure as configure
from .ops.stages import validate as validate
from .quant.requantize import quantize_multiplier as quantize_multiplier
from .quant.requantize import requantize as requantize

__version__: str
