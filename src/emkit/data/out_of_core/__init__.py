"""Rows that are not in this process's memory: in files, on Dask's workers, or on a GPU. Only their source differs."""

from emkit.data.out_of_core.kinds import is_dask, is_elsewhere, is_streamed

__all__ = ["is_dask", "is_elsewhere", "is_streamed"]
