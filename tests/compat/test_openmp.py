import ctypes
import sys

import pytest

from mmfish.compat.openmp import disable_dynamic_threads


@pytest.mark.skipif(sys.platform != "linux", reason="torch exports its OpenMP runtime on Linux")
def test_dynamic_threads_are_disabled():
    pytest.importorskip("torch")
    openmp = ctypes.CDLL(None)
    openmp.omp_set_dynamic(1)
    disable_dynamic_threads()
    assert openmp.omp_get_dynamic() == 0
