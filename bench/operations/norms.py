import torch.nn.functional as F
from table import passes, reals

OPERATIONS = {
    "layer_norm": lambda: passes(lambda x: F.layer_norm(x, [256]), reals(2048, 256)),
    "rms_norm": lambda: passes(lambda x: F.rms_norm(x, [256]), reals(2048, 256)),
    "group_norm": lambda: passes(lambda x: F.group_norm(x, 8), reals(16, 64, 32, 32)),
}
