"""Why a camera gives no picture, where a caller acts on the reason. It leaves the capture process as text."""

REFUSED_LOGIN = "the user name or password was refused"
UNKNOWN_DIGEST = (
    "it asks for a digest such as SHA-256, and FFmpeg can log in only with MD5. "
    "In the camera's security settings, allow MD5 as the RTSP digest algorithm"
)
UNTRUSTED = "its certificate is not trusted"
NO_ENCRYPTION = "the encrypted connection failed"
LEADS_ELSEWHERE = "it leads to"
UNKNOWN_HOST = "its host's name is not known"
SILENT = "it sent nothing"
ENDED = "the stream ended"
NO_STREAM = "it has no stream at that path"
WRONG_TRANSPORT = "it refuses that transport"
NO_DECODER = "it sends no video that can be decoded"
NO_PICTURE = "it sent no whole picture"
NOT_ONVIF = "it does not answer as an ONVIF camera. Check the port, and that ONVIF is switched on"
NO_ONVIF_VIDEO = "it offers no video by ONVIF's Profile S. Give its rtsp:// address"
