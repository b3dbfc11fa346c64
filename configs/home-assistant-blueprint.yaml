blueprint:
  name: tiledet visit alert
  description: >-
    Sends one notification for each visit that a tiledet camera sees, with that visit's picture.
    The phone app takes 500 a day, so choose zones or classes for a busy camera.
  domain: automation
  homeassistant:
    min_version: 2024.11.0
  input:
    events:
      name: Cameras
      description: The Events entity of each camera.
      selector:
        entity:
          multiple: true
          filter: { integration: mqtt, domain: event }
    notify_action:
      name: Notify action
      description: Such as notify.mobile_app_my_phone.
      default: notify.notify
      selector:
        text:
    zones:
      name: Zones
      description: Alert when a visitor first enters one of these. With none, alert when it comes into view.
      default: []
      selector:
        text: { multiple: true }
    labels:
      name: Classes
      description: >-
        Such as person. With none, every class alerts. A mover alerts when it proves to be of one of them.
      default: []
      selector:
        text: { multiple: true }
    media_folder:
      name: Media folder
      description: >-
        A picture stays available until its camera has had twenty more arrivals. For a busy camera, give
        Home Assistant's local media folder, usually /media. Up to 4,096 pictures are then kept there.
      default: ""
      selector:
        text:

mode: parallel
max: 100

triggers:
  - trigger: state
    entity_id: !input events

variables:
  zones: !input zones
  labels: !input labels
  media_folder: !input media_folder
  # If a mover has not alerted, it starts afresh when it is given a class.
  skips_movers: "{{ labels | length > 0 and 'mover' not in labels }}"

conditions:
  # After an outage the entity goes from unavailable back to its last event, which is no news.
  # An event that the broker delivers twice leaves the attributes as they were.
  - >-
    {{ trigger.from_state is not none and trigger.to_state is not none
       and 'unavailable' not in (trigger.from_state.state, trigger.to_state.state)
       and trigger.from_state.attributes != trigger.to_state.attributes
       and trigger.from_state.name == trigger.to_state.name }}
  - >-
    {% set event = trigger.to_state.attributes %}
    {{ (event.event_type == 'arrival' or (event.event_type == 'naming' and skips_movers))
       and event.zone in (zones or [none]) and (not labels or event.label in labels) }}

actions:
  - variables:
      visit: "{{ trigger.to_state.attributes.object_id }}"
      # Which of the camera's numbered Arrival pictures belongs to this event.
      picture: >-
        {% set event = trigger.to_state.attributes %}
        {{ expand(device_entities(device_id(trigger.entity_id)))
           | selectattr('domain', 'eq', 'image') | selectattr('attributes.object_id', 'defined')
           | selectattr('attributes.object_id', 'eq', visit)
           | selectattr('attributes.timestamp', 'eq', event.timestamp)
           | map(attribute='entity_id') | first | default('') }}
      # Named by the last three digits of the id, so that new pictures replace old ones.
      file: "tiledet/{{ visit[-3:] }}.jpg"
  - alias: Stop if this visit has been in one of the zones before
    condition: template
    value_template: >-
      {% set earlier = 'earlier_named_zones' if skips_movers else 'earlier_zones' %}
      {{ not (picture and zones)
         or (not state_attr(picture, earlier) | select('in', zones) | list
             and state_attr(picture, 'zones') | select('in', zones) | first == trigger.to_state.attributes.zone) }}
  - if: "{{ picture != '' and media_folder != '' }}"
    then:
      - action: image.snapshot
        continue_on_error: true
        target:
          entity_id: "{{ picture }}"
        data:
          filename: "{{ media_folder }}/{{ file }}"
  - action: !input notify_action
    data:
      title: >-
        {% set event = trigger.to_state.attributes %}
        {{ event.label | capitalize }} at {{ [event.camera, event.zone] | select | join(', ') }}
      message: "Arrived at {{ trigger.to_state.attributes.timestamp | timestamp_custom('%H:%M:%S') }}."
      # An iPhone takes a tag of at most 64 bytes, and an id is unique by its end.
      data: >-
        {% set data = {'tag': visit[-64:], 'ttl': 0, 'priority': 'high'} %}
        {% if not picture %} {{ data }}
        {% elif media_folder %} {{ dict(data, image='/media/local/' ~ file) }}
        {% else %} {{ dict(data, image='/api/image_proxy/' ~ picture, entity_id=picture) }}
        {% endif %}
