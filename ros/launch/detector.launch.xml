<launch>
  <arg name="image" default="image" description="The camera's topic, raw or compressed"/>
  <arg name="camera_info" default="camera_info" description="Its calibration, if that is not beside the images"/>
  <arg name="namespace" default="" description="Of the node's own topics, for a robot with several cameras"/>
  <arg name="params_file" default="$(find-pkg-share tiledet_ros)/config/parameters.yaml" description="The node's parameters"/>

  <node pkg="tiledet_ros" exec="detector" name="tiledet" namespace="$(var namespace)" output="screen">
    <remap from="image" to="$(var image)"/>
    <remap from="camera_info" to="$(var camera_info)"/>
    <param from="$(var params_file)"/>
  </node>
</launch>
