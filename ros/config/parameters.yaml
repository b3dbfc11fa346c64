# Copy this file, and give the copy to the launch file as params_file. docs/ros.md lists every parameter.
/**:
  ros__parameters:
    reliability: auto
    # classes: [person]
    # budget: 2
    # camera_height_m: 0.4
    # camera_pitch: 0.1
