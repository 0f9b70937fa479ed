"""The older home of `hub`'s downloads."""

from tqdm import tqdm

from mpsarray.hub import load_state_dict_from_url as load_url

__all__ = ["load_url", "tqdm"]
