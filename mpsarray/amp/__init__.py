"""Training in mixed precision."""

from mpsarray.amp.grad_scaler import GradScaler as GradScaler
from mpsarray.core.autocast import autocast as autocast
