preheat_component(preheat_device SOURCES layout.cc USES preheat_serialize)
