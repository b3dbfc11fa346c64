<?xml version="1.0"?>
<package format="3">
  <name>vision_msgs</name>
  <version>4.1.1</version>
  <description>For tests: the fields of the seven messages that tiledet_ros sends, since vision_msgs has no wheel</description>
  <maintainer email="maintainers@tiledet.invalid">The maintainers of tiledet</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
