"""The functions of `nn.functional` that PyTorch also has at the top level."""

from mpsarray.nn.functional import adaptive_avg_pool1d as adaptive_avg_pool1d
from mpsarray.nn.functional import avg_pool1d as avg_pool1d
from mpsarray.nn.functional import channel_shuffle as channel_shuffle
from mpsarray.nn.functional import conv1d as conv1d
from mpsarray.nn.functional import conv2d as conv2d
from mpsarray.nn.functional import conv3d as conv3d
from mpsarray.nn.functional import conv_transpose1d as conv_transpose1d
from mpsarray.nn.functional import conv_transpose2d as conv_transpose2d
from mpsarray.nn.functional import conv_transpose3d as conv_transpose3d
from mpsarray.nn.functional import cosine_similarity as cosine_similarity
from mpsarray.nn.functional import group_norm as group_norm
from mpsarray.nn.functional import layer_norm as layer_norm
from mpsarray.nn.functional import max_pool1d as max_pool1d
from mpsarray.nn.functional import max_pool2d as max_pool2d
from mpsarray.nn.functional import max_pool3d as max_pool3d
from mpsarray.nn.functional import pairwise_distance as pairwise_distance
from mpsarray.nn.functional import pdist as pdist
from mpsarray.nn.functional import pixel_shuffle as pixel_shuffle
from mpsarray.nn.functional import pixel_unshuffle as pixel_unshuffle
from mpsarray.nn.functional import rms_norm as rms_norm
from mpsarray.nn.functional import rrelu as rrelu
from mpsarray.nn.functional import selu as selu
from mpsarray.nn.functional.grids import grid_sampler as grid_sampler
from mpsarray.nn.functional.grids import grid_sampler_2d as grid_sampler_2d
from mpsarray.nn.functional.grids import grid_sampler_3d as grid_sampler_3d
from mpsarray.nn.functional.padding import constant_pad_nd as constant_pad_nd
