"""Training in mixed precision."""

from mpsarray.amp.custom import custom_bwd as custom_bwd
from mpsarray.amp.custom import custom_fwd as custom_fwd
from mpsarray.amp.grad_scaler import GradScaler as GradScaler
from mpsarray.core.autocast import autocast as autocast
