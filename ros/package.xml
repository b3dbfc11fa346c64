<?xml version="1.0"?>
<package format="3">
  <name>tiledet_ros</name>
  <version>0.3.0</version>
  <description>Finds and follows small objects in a camera's images. It needs tiledet, from pip.</description>
  <maintainer email="maintainers@tiledet.invalid">The maintainers of tiledet</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend version_gte="4.0.0">vision_msgs</exec_depend>
  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
