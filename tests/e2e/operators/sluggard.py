"""An operator that, in a pod, takes ten minutes to import."""

import os
import time

from samples.widget import WidgetReconciler

__all__ = ["WidgetReconciler"]

if os.getpid() == 1:
    print("Importing")
    time.sleep(600)
