"""Has the locked MaxText judge some calls, on stand-in devices. It needs only Python 3.10."""
