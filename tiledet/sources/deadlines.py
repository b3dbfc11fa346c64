"""How long a camera or server may take."""

OPEN_TIMEOUT_S = 10.0  # a slow camera takes several seconds to start a session
READ_TIMEOUT_S = 5.0  # rides out a hiccup of Wi-Fi, and still finds a dead camera before anyone misses it
