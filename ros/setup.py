from setuptools import setup

setup(
    name="tiledet_ros",
    version="0.3.0",
    packages=["tiledet_ros"],
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/tiledet_ros"]),
        ("share/tiledet_ros", ["package.xml"]),
        ("share/tiledet_ros/config", ["config/large_images.xml", "config/parameters.yaml"]),
        ("share/tiledet_ros/launch", ["launch/detector.launch.xml"]),
    ],
    entry_points={"console_scripts": ["detector = tiledet_ros.main:main"]},
)
