// Every option of Mosquitto 2.0 and 2.1, grouped by what it applies to. An option that is not listed stops the import.

/** Options that restrict or isolate clients in ways that a hubctl config cannot. A listener with one is left out. */
export const UNMATCHED = [
  ...['mount_point', 'psk_hint', 'websockets_origin', 'clientid_prefixes', 'tls_engine', 'tls_engine_kpass_sha1'],
  ...['enable_proxy_protocol', 'proxy_protocol_v2_require_tls'],
]

/** These apply to every listener, unless `per_listener_settings` is on. */
export const LOGIN_OPTIONS = new Set(['allow_anonymous', 'password_file', 'acl_file', 'plugin', 'auth_plugin'])
/** These apply to every listener in any case. */
export const GLOBAL_OPTIONS = new Set(['global_plugin', 'clientid_prefixes'])

export const LISTENER_OPTIONS = new Set([
  ...['listener', 'port', 'bind_address', 'bind_interface', 'protocol', 'socket_domain', 'accept_protocol_versions'],
  ...['certfile', 'keyfile', 'cafile', 'capath', 'crlfile', 'tls_version', 'tls_keyform', 'ciphers', 'ciphers_tls1.3'],
  ...['require_certificate', 'use_identity_as_username', 'use_subject_as_username', 'use_username_as_clientid'],
  ...['listener_allow_anonymous', 'plugin_use', 'max_connections'],
  ...UNMATCHED.filter((name) => !GLOBAL_OPTIONS.has(name)),
])

/** These follow a `connection`. */
export const BRIDGE_OPTIONS = new Set([
  ...['connection', 'address', 'addresses', 'topic', 'clientid', 'username', 'password', 'cleansession', 'threshold'],
  ...['idle_timeout', 'keepalive_interval', 'restart_timeout', 'round_robin', 'start_type', 'try_private'],
  ...['notifications', 'notifications_local_only', 'notification_topic'],
  ...['clientid', 'username', 'password'].flatMap((name) => [`remote_${name}`, `local_${name}`]),
  'local_cleansession',
  ...[
    ...['alpn', 'cafile', 'capath', 'certfile', 'keyfile', 'insecure', 'identity', 'psk', 'require_ocsp', 'ciphers'],
    ...['ciphers_tls1.3', 'tls_use_os_certs', 'tls_version', 'attempt_unsubscribe', 'bind_address', 'max_packet_size'],
    ...['max_topic_alias', 'outgoing_retain', 'protocol_version', 'receive_maximum', 'reload_type'],
    ...['session_expiry_interval', 'tcp_keepalive', 'tcp_user_timeout'],
  ].map((name) => `bridge_${name}`),
])

/** These have no effect on who may connect, or on which topics they may use. */
export const OTHER_OPTIONS = new Set([
  ...['user', 'pid_file', 'include_dir', 'connection_messages', 'sys_interval', 'set_tcp_nodelay', 'http_dir'],
  ...['log_dest', 'log_facility', 'log_timestamp', 'log_timestamp_format', 'log_type', 'store_clean_interval'],
  ...['persistence', 'persistence_file', 'persistence_location', 'retained_persistence', 'dhparamfile'],
  ...['autosave_interval', 'autosave_on_changes', 'packet_buffer_size', 'enable_control_api'],
  ...['websockets_log_level', 'websockets_headers_size'],
  ...['allow_duplicate_messages', 'upgrade_outgoing_qos', 'queue_qos0_messages', 'retry_interval'],
  ...['persistent_client_expiration', 'retain_expiry_interval', 'retain_available', 'check_retain_source'],
  ...['global_max_clients', 'global_max_connections', 'memory_limit', 'max_keepalive'],
  ...['max_inflight_bytes', 'max_inflight_messages', 'max_queued_bytes', 'max_queued_messages', 'max_packet_size'],
  ...['message_size_limit', 'max_qos', 'maximum_qos', 'max_topic_alias', 'max_topic_alias_broker'],
  // A client may choose any id, so these keep nobody out.
  ...['allow_zero_length_clientid', 'auto_id_prefix', 'listener_auto_id_prefix'],
  // Each only loosens a check, or has no effect without an option that leaves its listener out.
  ...['disable_client_cert_date_checks', 'psk_file', 'auth_plugin_deny_special_chars'],
])

/** Mosquitto 2.0 refuses a config with one of these. */
export const NEW_IN_2_1 = new Set([
  ...['global_plugin', 'plugin_load', 'plugin_use', 'listener_allow_anonymous', 'listener_auto_id_prefix'],
  ...['accept_protocol_versions', 'global_max_clients', 'global_max_connections', 'packet_buffer_size'],
  ...['enable_control_api', 'max_topic_alias_broker', 'retain_expiry_interval', 'disable_client_cert_date_checks'],
])
export const PLUGINS_NEW_IN_2_1 = /(^|[/\\])mosquitto_(acl_file|password_file|persist_sqlite|sparkplug_aware)\.\w+$/
