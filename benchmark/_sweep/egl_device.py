"""Print the position, in EGL's list of devices, of the first GPU that CUDA can see. Print nothing if there is none.

dm_control reads MUJOCO_EGL_DEVICE_ID as such a position, and that list need not be in CUDA's order.
"""

import ctypes
import os

_EGL_CUDA_DEVICE_NV = 0x323A


def _position() -> int | None:
    os.environ["PYOPENGL_PLATFORM"] = "egl"
    from mujoco.egl import egl_ext

    signature = ctypes.CFUNCTYPE(ctypes.c_uint, egl_ext.EGLDeviceEXT, ctypes.c_int, ctypes.POINTER(ctypes.c_ssize_t))
    query = signature(egl_ext.eglGetProcAddress("eglQueryDeviceAttribEXT"))
    for position, device in enumerate(egl_ext.eglQueryDevicesEXT()):
        cuda_index = ctypes.c_ssize_t(-1)
        if query(device, _EGL_CUDA_DEVICE_NV, ctypes.byref(cuda_index)) and cuda_index.value == 0:
            return position
    return None


if __name__ == "__main__":
    if (found := _position()) is not None:
        print(found)
