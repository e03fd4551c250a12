import sys

import pytest
from helpers import script


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="counts the threads in /proc")
def test_the_training_and_preview_threads_keep_to_set_num_threads():
    script("""
        import os, threading, torch
        from helpers import make_task
        import livetrain as lt

        def multiply(*args):
            before = set(os.listdir("/proc/self/task"))
            x @ x
            ours = {str(thread.native_id) for thread in threading.enumerate()}
            assert set(os.listdir("/proc/self/task")) - before - ours == set()

        torch.set_num_threads(1)
        x = torch.ones(150, 150)
        with lt.TrainingWorker(make_task(), 1) as worker:
            worker.request_pause()
            worker.start()
            worker.pause()
            worker.submit(multiply).result()
            worker.preview(None, predict=multiply).result()
    """)
